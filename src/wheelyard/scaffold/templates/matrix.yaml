# What wheelyard builds. `wheelyard plan` shows the cells; `wheelyard release` builds and publishes the missing ones.

# Where the wheels and the index go.
store: wheelhouse
# Where users reach the store, for the pip command that is printed.
# url: https://wheels.example.com

# One wheel is built for each combination. An axis takes one value, a list, or a quoted range such as ">=2.9".
# An open range also takes in each new torch.
torch: [2.11]
cuda: [13.0]      # leave it out for every CUDA build that each torch has
python: [3.12]
# arch: [x86_64, aarch64]
# gpus: [8.0, 9.0, 12.0]      # each target costs a compile of every kernel

# A torch that is not PyTorch's own release, such as conda's or NGC's, is one more channel.
# environments:
#   lab: {python: envs/lab/bin/python}

packages:
  transformer-engine:
    versions: [2.12.0]        # or a range, or latest

  # A package needs no recipe. Any axis or recipe key can be set here.
  # torch-scatter:
  #   versions: [2.1.2]
  #   python: [3.10, 3.12]

  # my-kernels:
  #   versions: [1.0]
  #   source: {path: ../my-kernels}      # or {git: URL, ref: REF, subdirectory: DIR}

# exclude:
#   - {package: torch-scatter, python: 3.10, reason: not wanted}
