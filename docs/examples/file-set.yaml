type: file-set
sources:
  - type: local
    globs: ["docs/examples/stands/**/*.csv"]
path_tags: [stand]
units: {chamber: psi}
