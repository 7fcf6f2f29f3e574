# The wheels that this repository publishes. docs/matrix.md explains the keys.
store: wheelhouse

torch: ">=2.4"
python: ">=3.10"

packages:
  transformer-engine:
    versions: latest
  flash-attn:
    # Projects pin 2.8.3, and it is the newest that TransformerEngine 2.10 to 2.18 will use.
    versions: [2.8.3, latest]
  causal-conv1d:
    versions: latest
  mamba-ssm:
    versions: latest
  tensorrt-llm:
    versions: latest
