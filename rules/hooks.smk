# What happens at the start and end of a run.

import atexit


def due_outputs():
    jobs = workflow.dag.needrun_jobs(exclude_finished=False)
    return [path for job in jobs for path in job.output]


# A dry run calls no hook.
if workflow.output_settings.dryrun:
    atexit.register(lambda: workflow.dag is None or RUN.explain(due_outputs()))


onstart:
    try:
        RUN.start(due_outputs())
    except UserError as error:
        sys.exit(str(error))


onsuccess:
    RUN.succeeded()


onerror:
    RUN.failed()
