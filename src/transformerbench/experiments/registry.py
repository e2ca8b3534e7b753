"""The only list of experiments. No job may import it, or each job's key would cover them all."""

from importlib import import_module

from transformerbench.pipeline.plan import Experiment
from transformerbench.study.schema import study_schema

# In the order in which their jobs run, and in which the report shows them.
PLANS = (
    "transformerbench.experiments.screen.plan",
    "transformerbench.experiments.inference.plan",
    "transformerbench.experiments.generation.plan",
    "transformerbench.experiments.finetune.plan",
    "transformerbench.experiments.classify.plan",
    "transformerbench.experiments.serving.plan",
    "transformerbench.experiments.scaling.plan",
    "transformerbench.experiments.profile.plan",
    "transformerbench.experiments.frontier.plan",
    "transformerbench.experiments.kernels.plan",
)

EXPERIMENTS: list[Experiment] = [import_module(name).EXPERIMENT for name in PLANS]
STUDY_SCHEMA = study_schema({each.name: each.section for each in EXPERIMENTS if each.section})
