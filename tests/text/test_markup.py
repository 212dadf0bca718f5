import polars as pl
import pytest

from kentroid.text.markup import strip_markup
from kentroid.text.tokenize import count_words


@pytest.mark.parametrize(
    "text",
    [
        '<p class="lead">Café <b>prices</b><br/>rise</p>',
        "&lt;A HREF=&quot;http://a.example/b?c=d target=/e&quot;&gt;Caf&eacute;&lt;/A&gt; prices rise",
        "&amp;lt;b&amp;gt;Caf&amp;#233;&amp;lt;/b&amp;gt; prices&amp;nbsp;rise",
        "Café #39;s prices  quot;rise quot;  #36;10",
        "<!DOCTYPE html><style>p {color: red}</style><!-- a > note -->Café prices<script>let x = 1</script> rise",
        "Café prices rise https://example.org/menu?day=monday WWW.example.org ann.lee@example.org",
        "CAFE\u0301 \uff50\uff52\uff49\uff43\uff45\uff53\u00a0ri\u00adse\r\n\t2024 👍\ufe0f",
    ],
)
def test_only_rendered_words_remain(text):
    assert set(count_words(strip_markup(pl.Series([text]))).terms) == {"café", "prices", "rise"}


def test_text_that_resembles_markup_is_unchanged():
    text = "if low<mid and mid>high; AT&T order #233; 5 < 6"
    assert strip_markup(pl.Series([text, None])).to_list() == [text, ""]
