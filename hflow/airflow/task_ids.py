"""The ids of the tasks that every pipeline's DAG has, and the logger that they write to."""

PLAN, BATCH, REPORT, ANNOUNCE, CONTINUE = "plan", "batch", "report", "announce", "continue"
LOGGER = "hflow"
