"""Which of a workspace's files exist, which are stale, and which step comes next."""

lazy from cascade.workbench.status.file_checks import FileState
lazy from cascade.workbench.status.refit_record import record_monitor_result
lazy from cascade.workbench.status.steps import Step
lazy from cascade.workbench.status.workspace_status import WorkspaceStatus, get_status

__all__ = ["FileState", "Step", "WorkspaceStatus", "get_status", "record_monitor_result"]
