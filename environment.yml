# conda env create --file environment.yml, from this folder. Snakemake is not on conda-forge, so pip adds it.
name: cardiuq
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - mpich
  - pip
  - pip:
      - --constraint constraints.txt
      - .
