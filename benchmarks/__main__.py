import tempfile
from pathlib import Path

import click

from benchmarks import (
    builds,
    estimates,
    flash_attn,
    following_jobs,
    github_limits,
    imports,
    logs,
    mamba,
    planning,
    prebuilt,
    stores,
)
from wheelyard.system.resources import machine_limits

BENCHMARKS = {
    "plan": planning.ten_thousand_cells,
    "excludes": planning.many_excludes,
    "whole-matrix": planning.whole_matrix,
    "estimates": estimates.recipes,
    "estimates-with-no-recipe": estimates.no_recipe,
    "transformer-engine": builds.transformer_engine,
    "sandbox": builds.sandbox,
    "five-pythons": builds.five_pythons,
    "flash-attn": flash_attn.four_targets_and_a_second_torch,
    "flash-attn-wheels": flash_attn.wheels_for_a_gpu,
    "flash-attn-versions": flash_attn.versions,
    "flash-attn-cells": following_jobs.flash_attn_cells,
    "new-torch": following_jobs.new_torch,
    "mamba-ssm": mamba.mamba_ssm,
    "causal-conv1d": mamba.causal_conv1d,
    "compression": mamba.compression,
    "probe": flash_attn.probe,
    "memory-limit": builds.memory_limit,
    "index": stores.index_on_a_folder,
    "requests": stores.requests_for_one_wheel,
    "large-wheel": stores.large_wheel,
    "github-limits": github_limits.shipped_matrix,
    "explain": logs.long_log,
    "prebuilt": prebuilt.causal_conv1d,
    "self-check": imports.self_check,
}
DEFAULT = ("plan", "transformer-engine")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
def main(names: tuple[str, ...]) -> None:
    """Run benchmarks on a quiet machine. Default: plan and transformer-engine. Exits 1 if a target is missed."""
    met = True
    for name in names or DEFAULT:
        click.echo(f"\n{name}, on {machine_limits().cores} cores")
        with tempfile.TemporaryDirectory() as scratch:
            for target, reached in BENCHMARKS[name](Path(scratch)).items():
                click.echo(f"  {'met   ' if reached else 'MISSED'} {target}")
                met &= reached
    raise SystemExit(0 if met else 1)


main()
