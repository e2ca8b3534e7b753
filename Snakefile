# From tables to a report. docs/contributing.md says how jobs are keyed and resumed.

import sys
from pathlib import Path

from transformerbench.errors import UserError
from transformerbench.experiments.registry import EXPERIMENTS, STUDY_SCHEMA
from transformerbench.storage import files
from transformerbench.pipeline.dispatch import (
    JobRequests,
    prepared_environment,
    stored_request,
)

if workflow.remote_exec:
    # On a cluster's node, which runs one job as the submitting host has written it down.
    JOB, ENVIRONMENT = JobRequests(stored_request), prepared_environment()

    include: "rules/steps.smk"

elif "report_only" in sys.argv:

    include: "rules/report_only.smk"

else:
    from transformerbench.pipeline.run import Run
    from transformerbench.study.loading import load_study

    include: "rules/launch.smk"

    try:
        STUDY = load_study(
            STUDY_SCHEMA,
            workflow.overwrite_configfiles,
            workflow.config_settings.config,
        )
        RUN = Run(EXPERIMENTS, STUDY, Path(workflow.basedir), launch())
    except UserError as error:
        sys.exit(str(error))
    JOB = JobRequests(checked_request, RUN.dispatcher.placing)
    ENVIRONMENT = RUN.environment

    include: "rules/steps.smk"
    include: "rules/report.smk"
    include: "rules/hooks.smk"

    rule all:
        default_target: True
        input:
            RUN.records,
            RUN.render.record,
