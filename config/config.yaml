# The study that `snakemake` and `make run` work on. For another: snakemake --cores 2 --config study=my/study.yaml
# Results go to results/<the study file's stem>, or to the folder given as `out`.
study: config/studies/ventricular.yaml
