import itertools

from records import every_level, outcome_of

from farm.tracking.plots import draw, figure_of, plots_of


def measured():
    return outcome_of("a", 2, **every_level(2)).record


def test_no_shape_labels_overlap_and_none_is_read_as_mathematics():
    record = measured()
    labels = [f"tokens={2**n} heads=128 context={n}" for n in range(24)]
    record.l3.shapes = [record.l3.shapes[0].model_copy(update={"shape": s}) for s in labels]
    figure = figure_of(record, "l3_speedup")
    figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) == 24
    assert not any(a.overlaps(b) for a, b in itertools.pairwise(boxes))
    record.l3.shapes[0].shape = r"$\nonsense$"
    assert draw(record, "l3_speedup").startswith(b"\x89PNG")


def test_an_infinite_deviation_gets_words_and_no_place_on_the_scale():
    record = measured()
    record.l2.deviation_by_family = {"own": 1e-4, "times 30": None}
    [axes] = figure_of(record, "l2_deviation").axes
    assert [bar.get_width() for bars in axes.containers for bar in bars] == [1e-4]
    assert any(text.get_text().startswith("infinite") for text in axes.texts)


def test_there_is_no_roofline_where_the_roof_is_not_known():
    record = measured()
    assert "l3_roofline" in plots_of(record)
    record.l3.bw_utilization = None
    assert "l3_roofline" not in plots_of(record)
