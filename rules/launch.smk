# What Snakemake was asked to do, in the library's terms.

import contextlib
import functools

from snakemake.cli import parse_args
from snakemake.settings.types import DeploymentMethod
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from transformerbench.pipeline.dispatch import Launch


def submits():
    """A Snakefile is read before its executor is known, but every cluster's needs `--jobs`."""
    if workflow.resource_settings.nodes is None:
        return False
    with contextlib.redirect_stderr(None):
        executor = parse_args(sys.argv[1:])[1].executor or "local"
    return ExecutorPluginRegistry().get_plugin(executor).common_settings.non_local_exec


def launch():
    cluster, gpus = submits(), workflow.global_resources.get("gpu")
    if cluster:
        # profiles/default/ outranks --profile, and its cores would cap what a job may ask for.
        workflow.global_resources["_cores"] = None
    defaults = workflow.resource_settings.default_resources or {}
    return Launch(
        cluster=cluster,
        in_conda=DeploymentMethod.CONDA
        in workflow.deployment_settings.deployment_method,
        dry=workflow.output_settings.dryrun,
        quiet="transformerbench" in workflow.output_settings.log_handler_settings,
        cores=workflow.resource_settings.cores or 1,
        gpus=gpus.value if gpus else None,
        defaults={
            name: str(given.raw).strip("'\"") for name, given in defaults.items()
        },
    )


@functools.cache
def force_invalid_results():
    """Snakemake sees only that a record exists. Its DAG is not there until it asks for inputs."""
    dag = workflow.dag
    forced = [*(rule.name for rule in dag.forcerules), *dag.forcefiles]
    dag.forcefiles.update(RUN.due_records(forced))


def checked_request(key):
    force_invalid_results()
    return RUN.requests.of(key)
