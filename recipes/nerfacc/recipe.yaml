needs: []
cpu_hours: 0.1
# It imports this through torch's build helpers, without declaring it.
requires: [setuptools]
# If its extension does not import, it compiles another.
imports: [nerfacc, nerfacc.csrc]
