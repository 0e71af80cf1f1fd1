from hypothesis import given
from hypothesis import strategies as st

from eaformer_arch.training.loading.sampling import SamplePlan

stage_lists = st.lists(st.tuples(st.integers(1, 6), st.integers(1, 4)), min_size=1, max_size=3)


def make_plan(stages, rank=0, world_size=1, accumulate=1, factor=1, **more):
    progressive = [
        {"iters": n, "gt_size": 8 * i + 8, "batch_size": b * factor} for i, (n, b) in enumerate(stages)
    ]
    train = {"total_iter": sum(n for n, _ in stages), "progressive": progressive, "accumulate": accumulate}
    opt = {"manual_seed": 0, "rank": rank, "world_size": world_size, "dist": world_size > 1, "num_gpu": 0}
    return SamplePlan(opt | {"model_type": "EAFormerModel", "train": train} | more)


@given(stage_lists, st.integers(1, 9), st.integers(1, 3), st.integers(1, 3))
def test_ranks_and_micro_batches_share_out_the_samples_of_one_large_batch(stages, size, world, accumulate):
    uninterrupted = list(make_plan(stages, factor=world * accumulate).iter_batches(size))
    rank_batches = [
        list(make_plan(stages, rank, world, accumulate).iter_batches(size)) for rank in range(world)
    ]
    assert [order.gt_size for order in uninterrupted] == [
        8 * i + 8 for i, (n, _) in enumerate(stages) for _ in range(n)
    ]
    for order, *chunks in zip(uninterrupted, *rank_batches, strict=True):
        assert order.samples == [sample for chunk in chunks for sample in chunk.samples]


@given(stage_lists, st.integers(1, 9))
def test_each_epoch_holds_each_image_once(stages, size):
    positions, indices = zip(
        *(s for order in make_plan(stages).iter_batches(size) for s in order.samples), strict=True
    )
    assert list(positions) == list(range(sum(n * b for n, b in stages)))
    for start in range(0, len(indices) - size + 1, size):
        assert sorted(indices[start : start + size]) == list(range(size))


@given(stage_lists, st.integers(1, 9), st.data())
def test_a_resumed_plan_continues_where_the_stream_was_left(stages, size, data):
    uninterrupted = make_plan(stages)
    step = data.draw(st.integers(0, uninterrupted.total_iter - 1))
    position = {"iter": step, "samples": uninterrupted.count_samples_after(step)}
    rest = list(uninterrupted.iter_batches(size))[step:]
    assert list(make_plan(stages, resumed_at=position).iter_batches(size)) == rest
    assert next(make_plan(stages, world_size=2, resumed_at=position).iter_batches(size)) == rest[0]


def test_another_models_keys_of_the_same_name_are_left_to_it():
    expected = make_plan(
        [(2, 3)], accumulate=2, model_type="SRModel", datasets={"train": {"batch_size_per_gpu": 5}}
    )
    assert [(order.gt_size, len(order.samples)) for order in expected.iter_batches(8)] == [(None, 5)] * 2


def test_data_parallel_gpus_multiply_the_batch_and_leave_the_steps():
    assert [len(order.samples) for order in make_plan([(5, 3)], num_gpu=2).iter_batches(8)] == [6] * 5
