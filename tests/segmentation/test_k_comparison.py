import pytest
from support.grouped_tables import make_grouped_table, make_noise_table

from kentroid import segment
from kentroid.io.read import read_table
from kentroid.segmentation.k_comparison import build_shortlist, compare_k_values
from kentroid.segmentation.options import SegmentOptions

NOISE = make_noise_table()


@pytest.mark.parametrize("frame", [NOISE, make_grouped_table()[0].hstack(NOISE)])
def test_comparison_reports_what_segment_gives(frame):
    options = SegmentOptions()
    comparison = compare_k_values(read_table(frame, options.read_options), options)
    result = segment(frame)
    assert comparison.fitted_k == result.k
    assert comparison.shortlist == build_shortlist(result)
    silhouettes = {score.k: score.silhouette for score in comparison.selection.scores}
    for k in (result.k, 7):
        assert silhouettes[k] == pytest.approx(segment(frame, k=k).silhouette)


def test_shortlist_describes_the_result_for_each_k():
    result = segment(NOISE)
    shortlist = result.shortlist
    assert len(shortlist) == 3
    for entry in shortlist:
        expected = segment(NOISE, k=entry.k)
        assert (entry.sizes, entry.names, entry.stability) == (
            expected.sizes.tolist(),
            expected.names,
            expected.stability,
        )
        assert f"k = {entry.k}" in str(result)
