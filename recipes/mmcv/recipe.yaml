# setup.py imports pkg_resources, which later releases lack.
build_overrides: {setuptools: "<82"}
needs: []
memory: 3.5GB
cpu_hours: 1.05
authors_wheels: {links: "https://download.openmmlab.com/mmcv/dist/{cuda}/{torch}.0/index.html"}
# Without its ops, mmcv itself imports well.
imports: [mmcv._ext, mmcv.ops]
# For opencv-python, which it requires.
system_packages: [libgl1, libglib2.0-0]

rules:
  - when: {version: 2.2.0}
    patches: [version-on-python-3.13.patch]
