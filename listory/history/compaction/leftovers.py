"""Deleting the files that the table no longer has, or never had."""

from listory.history.compaction.report import CompactionReport
from listory.history.files import DataFile, Files, Overtaken, Unreadable, parts_of
from listory.history.forgetting import Forgetting


def clear(files: Files, forgetting: Forgetting, spare_from: int, report: CompactionReport) -> None:
    """An orphan that was written from `spare_from` on stays, since its commit may be on its way."""
    # The disk is listed first, so that a file which is committed meanwhile is seen to be live.
    strays = {file.path: file for file in files.on_disk() if file.is_historys}
    for file in files.live():
        strays.pop(file.path, None)
    young = {path for path, file in strays.items() if file.modified_at >= spare_from}
    if young:
        for path in files.removed_since(spare_from):
            young.discard(path)
            if not young:
                break
    for path in strays.keys() - young:
        files.delete(path)
        report.files_deleted += 1
        report.bytes_deleted += strays[path].size
    suspects = [path for path in sorted(young) if _may_hold_any(files, forgetting, strays[path])]
    # A file that was only on its way has by now been renamed or committed, as a rule.
    live = {file.path for file in files.live()}
    report.orphans_left = [path for path in suspects if path not in live and files.find(path)]


def _may_hold_any(files: Files, forgetting: Forgetting, file: DataFile) -> bool:
    try:
        for batch in files.batches([file] if file.size else []):
            for part, rows in parts_of(batch):
                fates = forgetting.fates(part, rows)
                if fates["removed"].any() or fates["blanked"].any():
                    return True
    except (Overtaken, Unreadable):
        return True
    return False
