needs: []
cpu_hours: 0.07
# It imports this through torch's build helpers, without declaring it.
requires: [setuptools]
# If its extension does not import, it compiles another.
imports: [nerfacc, nerfacc.csrc, nerfacc.cameras]

rules:
  - when: {version: 0.5.3, torch: ">=2.13"}
    patches: [no-lerp-of-its-own.patch]
  - when: {version: 0.5.3, torch: ">=2.16"}
    patches: [without-torchscript.patch]
