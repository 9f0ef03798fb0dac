"""Group-bys in the style of ClickBench, on a generated web log: 10 million rows at scale 1.

These are not ClickBench's data or results. The keys follow Zipf distributions, and the rows are in
time order. Each top 10 breaks ties by its keys, so that it has one correct result.
"""

from datetime import date

import numpy as np
import polars as pl

import monoidal as m
from benchmarks.public.definitions import Suite, define_group_by, write_table

FIRST_DATE = date(2013, 7, 1)
DAY_COUNT = 30


def sample_zipf(rng, row_count, key_count, exponent=1.0):
    """Sample ranks below `key_count`, with probability proportional to (rank + 1) ** -exponent."""
    weights = np.arange(1, key_count + 1) ** -exponent
    return rng.choice(key_count, row_count, p=weights / weights.sum())


def generate_urls(rng, url_count):
    """Return distinct URLs of about 50 to 150 bytes."""
    sections = np.array(["news", "catalog/electronics", "forum/thread", "video", "search/results"])
    parts = pl.DataFrame(
        {
            "host": sample_zipf(rng, url_count, 5_000),
            "section": rng.choice(sections, url_count),
            "page": rng.permutation(url_count),
            "token": rng.integers(2**63, size=url_count),
            "token_length": rng.integers(90, size=url_count),
        }
    )
    token = pl.concat_str(pl.col("token") // divisor for divisor in (1, 3, 7, 11, 13))
    token_prefix = token.str.head(pl.col("token_length"))
    template = "https://www.site{}.example/{}/{}?session={}"
    return parts.select(pl.format(template, "host", "section", "page", token_prefix)).to_series()


def generate_phrases(rng, phrase_count):
    """Return phrases of two to four words from a Zipf vocabulary."""
    letters = rng.integers(ord("a"), ord("z") + 1, (50_000, 7), dtype=np.uint8)
    vocabulary = pl.Series(letters.view("S7").ravel()).cast(pl.String)
    word_columns = [
        vocabulary.gather(sample_zipf(rng, phrase_count, len(vocabulary))) for _ in range(4)
    ]
    word_counts = pl.lit(pl.Series(rng.integers(2, 5, phrase_count)))
    return pl.select(pl.concat_list(word_columns).list.head(word_counts).list.join(" ")).to_series()


def write_tables(directory, scale):
    rng = np.random.default_rng(0)
    row_count = int(10_000_000 * scale)

    def sample_values(values, exponent=1.0):
        return pl.Series(values).gather(sample_zipf(rng, row_count, len(values), exponent))

    def sample_mask(probability):
        return pl.Series(rng.random(row_count) < probability)

    is_search = sample_mask(0.15)
    phrases = sample_values(generate_phrases(rng, row_count // 5), exponent=0.8)
    day_offsets = np.arange(row_count) * DAY_COUNT // row_count
    hits = pl.select(
        watch_id=pl.Series(rng.integers(2**63, size=row_count)),
        event_date=pl.Series(np.datetime64(FIRST_DATE) + day_offsets),
        client_ip=sample_values(rng.integers(2**31, size=row_count // 8, dtype=np.int32), 0.7),
        region_id=sample_values(rng.permutation(9_000).astype(np.int32), exponent=1.2),
        user_id=sample_values(rng.integers(2**63, size=row_count // 4), exponent=0.7),
        url=sample_values(generate_urls(rng, row_count // 2)),
        search_phrase=pl.when(is_search).then(phrases).otherwise(pl.lit("")),
        search_engine_id=sample_values(np.arange(1, 91, dtype=np.int16), 2.0) * is_search,
        ad_engine_id=sample_values(np.arange(1, 19, dtype=np.int16), 1.5) * sample_mask(0.01),
        screen_width=sample_values(rng.integers(320, 2560, 200, dtype=np.int16), exponent=1.5),
        is_refresh=sample_mask(0.07).cast(pl.Int16),
    )
    write_table(hits, directory / "hits.parquet")


def define_top_ten(name, description, keys, where=None, **aggregates):
    """Define the 10 groups with the largest value of the first of `aggregates`."""
    key_columns = keys.split()
    order = [f"{next(iter(aggregates))}:desc", *key_columns]
    return define_group_by(name, description, "hits", key_columns, aggregates, where, order, 10)


VIEWS = ("count(*)", m.Count())
USERS = ("count(distinct user_id)", m.CountDistinct("user_id"))
PHRASES = ("count(distinct search_phrase)", m.CountDistinct("search_phrase"))
MEAN_WIDTH = ("avg(screen_width)", m.Mean("screen_width"))
REFRESHES = ("sum(is_refresh)", m.Sum("is_refresh"))
IS_SEARCH = "search_phrase <> ''"

QUERIES = (
    define_group_by("q1", "distinct users", "hits", [], {"users": USERS}),
    define_group_by("q2", "distinct phrases", "hits", [], {"phrases": PHRASES}),
    define_top_ten("q3", "few keys, 1% of rows", "ad_engine_id", "ad_engine_id <> 0", views=VIEWS),
    define_top_ten("q4", "distinct users by region", "region_id", users=USERS),
    define_top_ten(
        "q5",
        "four aggregates by region",
        "region_id",
        views=VIEWS,
        refreshes=REFRESHES,
        mean_width=MEAN_WIDTH,
        users=USERS,
    ),
    define_top_ten("q6", "count by phrase", "search_phrase", IS_SEARCH, views=VIEWS),
    define_top_ten("q7", "distinct users by phrase", "search_phrase", IS_SEARCH, users=USERS),
    define_top_ten(
        "q8", "count by engine and phrase", "search_engine_id search_phrase", IS_SEARCH, views=VIEWS
    ),
    define_top_ten("q9", "count by user", "user_id", views=VIEWS),
    define_top_ten("q10", "count by user and phrase", "user_id search_phrase", views=VIEWS),
    define_top_ten(
        "q11",
        "substring filter, minimum URL by phrase",
        "search_phrase",
        f"url like '%video%' and {IS_SEARCH}",
        views=VIEWS,
        min_url=("min(url)", m.Min("url")),
    ),
    define_top_ten(
        "q12",
        "one group per row",
        "watch_id client_ip",
        views=VIEWS,
        refreshes=REFRESHES,
        mean_width=MEAN_WIDTH,
    ),
    define_top_ten("q13", "count by URL", "url", views=VIEWS),
    define_top_ten(
        "q14",
        "count by URL, two days",
        "url",
        "event_date between date '2013-07-14' and date '2013-07-15' and is_refresh = 0",
        views=VIEWS,
    ),
)

SUITE = Suite("clickbench", write_tables, QUERIES, max_ratio=1.5, goal=1.0)
