env:
  CAUSAL_CONV1D_FORCE_BUILD: "TRUE"
needs: []
memory: 3.5GB
cpu_hours: 0.25
wheel_size: 9MB
imports: [causal_conv1d]

rules:
  - when: {python: "<3.9"}
    skip: causal-conv1d needs Python 3.9 or later
