from tailmean._executors.tasks import Task, awaited_first


def test_what_an_early_task_waits_for_moves_up():
    rehearsal, member, probe, audition = (
        Task(label=label, work=print, seconds=1) for label in "rmpa"
    )
    rehearsal.after, audition.after = [audition], [probe]
    ordered = awaited_first([rehearsal, member, probe, audition])
    assert ordered == [probe, audition, rehearsal, member]
