"""Notes the cells of a CI job that ended with neither a wheel nor a failure: it timed out, or lost its runner."""

from wheelyard.model.plans import Job
from wheelyard.model.records import UNFINISHED, Cost, FailureRecord
from wheelyard.publish.folders import Publication
from wheelyard.publish.pages import update_pages
from wheelyard.store.ledger import Ledger


def record_unfinished(job: Job, publication: Publication, ledger: Ledger) -> list[FailureRecord]:
    """The cells stay missing. The records only send the job to the back of the queue, with more shards."""
    failed = {failure.cell for failure in publication.failures}
    records = [
        FailureRecord(
            project=job.recipe.distribution,
            cell=cell,
            inputs=job.inputs,
            attempt="",
            phase=UNFINISHED,
            error="its job left no wheel to publish: it timed out, the runner failed, or the wheel was refused",
            cost=Cost(),
        )
        for cell in job.cells
        if cell not in failed and not any(wheel.fills(cell, job.build_number) for wheel, _ in publication.wheels)
    ]
    for record in records:
        ledger.add(record)
    update_pages(ledger)
    return records
