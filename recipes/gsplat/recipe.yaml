needs: []
memory: 4GB
cpu_hours: 0.16
authors_wheels: {index: "https://docs.gsplat.studio/whl/"}
# It imports these without declaring them.
requires: [packaging, setuptools]
# If its extension does not import, it compiles another.
imports: [gsplat, gsplat.csrc]
