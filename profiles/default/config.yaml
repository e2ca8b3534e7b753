cores: all
# The default scheduler needs a solver program.
scheduler: greedy
# One model that fails should not cost the others' results.
keep-going: true
# Settings, code and versions are in each output's path. Snakemake's own comparison would
# add only false alarms, such as a virtual environment that has moved.
rerun-triggers: mtime
# Outputs appear whole or not at all, so one that exists after a kill is finished.
ignore-incomplete: true
# Snakemake's lock outlives a killed run. The Snakefile takes one that does not.
nolock: true
# A reason here is always a missing output, and the run has a counter of its own.
quiet: [reason, progress]
