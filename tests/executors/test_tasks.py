import numpy as np

from tailmean._executors.tasks import Task, awaited_first, in_whole_batches


def test_what_an_early_task_waits_for_moves_up():
    rehearsal, member, probe, audition = (
        Task(label=label, work=print, seconds=1) for label in "rmpa"
    )
    rehearsal.after, audition.after = [audition], [probe]
    ordered = awaited_first([rehearsal, member, probe, audition])
    assert ordered == [probe, audition, rehearsal, member]


def test_only_the_last_piece_of_a_pass_has_a_batch_with_room_left():
    pieces = in_whole_batches(np.arange(27), 5)
    assert [len(piece) for piece in pieces] == [8, 8, 8, 3]
    assert np.concatenate(pieces).tolist() == list(range(27))
