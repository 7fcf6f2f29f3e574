"""Notes the cells of a CI job that ended with neither a wheel nor a failure: it timed out, or lost its runner."""

from wheelyard.model.plans import Job
from wheelyard.model.records import UNFINISHED, Cost, FailureRecord
from wheelyard.model.wheel_names import tags_of, tags_serve
from wheelyard.publish.folders import Publication
from wheelyard.publish.pages import update_pages
from wheelyard.store.ledger import Ledger


def record_unfinished(job: Job, publication: Publication, ledger: Ledger) -> list[FailureRecord]:
    """The cells stay missing. The records only send the job to the back of the queue, with more shards."""
    failed = {failure.cell for failure in publication.failures}
    tags = [tags_of(wheel.filename) for wheel, _ in publication.wheels]
    records = [
        FailureRecord(
            project=job.recipe.distribution,
            cell=cell,
            inputs=job.inputs,
            attempt="",
            phase=UNFINISHED,
            error="its job left no wheel to publish: it timed out, the runner failed, or the wheel was held back",
            cost=Cost(),
        )
        for cell in job.cells
        if cell not in failed and not any(tags_serve(one, cell.python, cell.arch) for one in tags)
    ]
    for record in records:
        ledger.add(record)
    update_pages(ledger)
    return records
