"""The earliest start of a script's job, in each batch system's notation."""

from datetime import datetime

import pytest

from pilotq.batch_scripts.directives.start_times import bsub_start, qsub_start, slurm_start
from pilotq.config.errors import BadInput

NOW = datetime(2027, 1, 31, 14, 0).timestamp()


@pytest.mark.parametrize(
    ("read", "text", "moment"),
    [
        (slurm_start, "now+90", "2027-01-31 14:01:30"),
        (slurm_start, "now+2hours", "2027-01-31 16:00"),
        (slurm_start, "13:00", "2027-02-01 13:00"),
        (slurm_start, "4:30pm", "2027-01-31 16:30"),
        (slurm_start, "midnight", "2027-02-01 00:00"),
        (slurm_start, "tomorrow", "2027-02-01 00:00"),
        (slurm_start, "2027-03-01T12:34:56", "2027-03-01 12:34:56"),
        (slurm_start, "01/02", "2028-01-02 00:00"),
        (qsub_start, "1600.30", "2027-01-31 16:00:30"),
        (qsub_start, "300900", "2027-03-30 09:00"),
        (qsub_start, "202801020304", "2028-01-02 03:04"),
        (bsub_start, "2:1:8:00", "2027-02-01 08:00"),
    ],
)
def test_times(read, text, moment):
    assert datetime.fromtimestamp(read(text, NOW)) == datetime.fromisoformat(moment)


@pytest.mark.parametrize(
    ("read", "text"), [(slurm_start, "soon"), (slurm_start, "2027-02-30"), (qsub_start, "2500"), (bsub_start, "16")]
)
def test_what_is_no_time_is_refused(read, text):
    with pytest.raises(BadInput, match="Invalid begin time"):
        read(text, NOW)
