"""Building the C kernels on the machine that will run them."""

from pathlib import Path

from transformerbench.errors import UserError
from transformerbench.experiments.kernels.config import CompileJob
from transformerbench.experiments.kernels.records import Built
from transformerbench.jobs.spec import Spec
from transformerbench.kernels import building
from transformerbench.measure.host import describe_machine
from transformerbench.storage.files import LIBRARY, replacing
from transformerbench.storage.progress import Progress
from transformerbench.storage.records import read_record
from transformerbench.system import compiler_command


def compile_kernels(spec: Spec, progress: Progress) -> Built:
    job = CompileJob.model_validate(spec.settings)
    if building.sources_digest() != job.sources:
        raise UserError("The kernels' sources changed during the run. Run again.")
    advice = f"Install one, and run again: {compiler_command()}"
    command, found = building.compiler(), building.toolchain()
    if not (command and found and found["openmp"]):
        reason = f"{'the C compiler lacks OpenMP' if found else 'there is no C compiler'}. {advice}"
        if found != job.compiler:  # on a cluster's node, where installing one changes no key
            raise UserError(f"On this node, {reason}")
        return Built(status="skipped", reason=reason)
    progress.report(0, "compiling")
    flags = building.flags_here()
    try:
        with replacing(spec.record.with_suffix(LIBRARY)) as scratch:
            building.build(command, flags, scratch)
    except building.BuildError as error:
        print(error)
        raise UserError(f"{found['version']} could not build the kernels.") from error
    return Built(compiler=found["version"], flags=[*found["arguments"], *flags])


def built_library(spec: Spec) -> tuple[Built, Path | None]:
    """For a job that has the build among its inputs."""
    path = spec.inputs["built"]
    record, here = read_record(path, Built), describe_machine(None)
    if record.result.status != "ok":
        return record.result, None
    if not (library := path.with_suffix(LIBRARY)).exists():
        raise UserError(f"{library} is gone. Run again with --forcerun compile.")
    if (record.machine.cpu, record.machine.cpu_model_number) != (here.cpu, here.cpu_model_number):
        raise UserError(
            f"The kernels were built for another processor than this {here.cpu}. Narrow the "
            "machine's `resources`, and run again with --forcerun compile."
        )
    return record.result, library
