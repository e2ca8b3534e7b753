from transformerbench.experiments.toy.config import ToySection
from transformerbench.experiments.toy.records import Counting

from transformerbench.pipeline.plan import Experiment
from transformerbench.pipeline.steps import Cost, Step

TOY = Step("toy", (), lambda job: Cost(seconds=42), tables=("toy",))


def add_jobs(plan):
    if section := plan.study.section(ToySection):
        for target in plan.targets:
            plan.add(TOY, settings=Counting(up_to=section.up_to), target=target)


EXPERIMENT = Experiment(
    name="toy",
    section=ToySection,
    steps=(TOY,),
    plan=add_jobs,
    analyses=("transformerbench.experiments.toy.analysis",),
)
