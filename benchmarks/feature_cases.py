"""Each feature as a user would call it, the peer's equivalent code, and input generators for both."""

from pathlib import Path
from typing import NamedTuple


class Feature(NamedTuple):
    name: str
    file: str  # Its stem selects the generator in `write_input`.
    sizes: tuple[int, int]  # The small and the large row count.
    call: str  # Python, in which `file` is the input, and `X` its array if it is one
    command: str | None
    peer: str


SETUP = """
import numpy as np
if file.endswith(".npy"):
    X = np.load(file)
elif file.endswith(".npz"):
    import scipy.sparse
    X = scipy.sparse.load_npz(file)
"""
_IMPORT_KMEANS = "from sklearn.cluster import KMeans\n"
_READ_TABLE = """import pandas as pd
from sklearn.preprocessing import StandardScaler
table = pd.read_csv(file)
numbers = pd.get_dummies(table.drop(columns="order"))
X = StandardScaler().fit_transform(numbers.fillna(numbers.mean()))
"""
_ELBOW_LOOP = "[KMeans(k, random_state=0).fit(X).inertia_ for k in range(1, 11)]\n"
_WRITE_LABELS = "table.assign(cluster=labels).to_csv('out.csv', index=False)\n"
_FIT_MODEL = "model = KMeans(20, init=X[:20], max_iter=1).fit(X[:100])\n"
ROW_COUNTS = 1000, 100_000

FEATURES = [
    Feature(
        "`KMeans.fit`",
        "vectors.npy",
        ROW_COUNTS,
        "kentroid.KMeans(20, random_state=0).fit(X)",
        None,
        _IMPORT_KMEANS + "KMeans(20, random_state=0).fit(X)",
    ),
    Feature(
        "`KMeans.fit`, no search",
        "vectors.npy",
        ROW_COUNTS,
        "kentroid.KMeans(20, search='none', random_state=0).fit(X)",
        None,
        _IMPORT_KMEANS + "KMeans(20, random_state=0).fit(X)",
    ),
    *(
        Feature(
            f"`KMeans.{method}`",
            "vectors.npy",
            ROW_COUNTS,
            f"KMeans = kentroid.KMeans\n{_FIT_MODEL}# timed\nmodel.{method}(X)",
            None,
            f"{_IMPORT_KMEANS}{_FIT_MODEL}# timed\nmodel.{method}(X)",
        )
        for method in ("predict", "transform")
    ),
    Feature(
        "sparse, by cosine",
        "terms.npz",
        (1000, 30_000),
        "kentroid.KMeans(12, metric='cosine', random_state=0).fit(X)",
        None,
        _IMPORT_KMEANS + "from sklearn.preprocessing import normalize\nKMeans(12, random_state=0).fit(normalize(X))",
    ),
    Feature(
        "`MiniBatchKMeans`",
        "vectors.npy",
        ROW_COUNTS,
        "kentroid.MiniBatchKMeans(20, random_state=0).fit(X)",
        None,
        "from sklearn.cluster import MiniBatchKMeans\nMiniBatchKMeans(20, random_state=0).fit(X)",
    ),
    Feature(
        "`steps`, 20 iterations",
        "vectors.npy",
        ROW_COUNTS,
        "[step.inertia for step in kentroid.steps(X, 20, init=X[:20], max_iter=20)]",
        None,
        _IMPORT_KMEANS + "centers = X[:20]\nfor _ in range(20):\n"
        "    centers = KMeans(20, init=centers, max_iter=1).fit(X).cluster_centers_",
    ),
    Feature(
        "silhouette",
        "vectors.npy",
        (300, 3000),
        "kentroid.silhouette_score(X, np.arange(len(X)) % 7)",
        None,
        "from sklearn.metrics import silhouette_score\nsilhouette_score(X, np.arange(len(X)) % 7)",
    ),
    Feature(
        "choose k",
        "vectors.npy",
        ROW_COUNTS,
        "kentroid.choose_k(X, range(1, 11), random_state=0)",
        "elbow {} -k 10 --scale none",
        _IMPORT_KMEANS + _ELBOW_LOOP,
    ),
    Feature(
        "size constraints",
        "vectors.npy",
        (300, 2000),
        "kentroid.KMeans(8, size_max=len(X) // 7, random_state=0).fit(X)",
        "cluster {} -k 8 --scale none --size-max {seventh}",
        "from k_means_constrained import KMeansConstrained\n"
        "KMeansConstrained(8, size_max=len(X) // 7, random_state=0).fit(X)",
    ),
    Feature(
        "segment, k chosen",
        "orders.csv",
        ROW_COUNTS,
        "kentroid.segment(file).write('out.csv')",
        "cluster {} -o out.csv",
        _IMPORT_KMEANS
        + _READ_TABLE
        + _ELBOW_LOOP
        + "labels = KMeans(6, random_state=0).fit_predict(X)\n"
        + _WRITE_LABELS,
    ),
    Feature(
        "segment to xlsx",
        "orders.csv",
        (1000, 10_000),
        "kentroid.segment(file, 6).write('out.xlsx')",
        "cluster {} -k 6 -o out.xlsx",
        _IMPORT_KMEANS + _READ_TABLE + "labels = KMeans(6, random_state=0).fit_predict(X)\n"
        "table.assign(cluster=labels).to_excel('out.xlsx', index=False)",
    ),
    Feature(
        "segment with a plot",
        "orders.csv",
        ROW_COUNTS,
        "kentroid.segment(file, 6).plot().savefig('out.png')",
        "cluster {} -k 6 --plot out.png",
        _IMPORT_KMEANS + _READ_TABLE + "from matplotlib.figure import Figure\nfrom sklearn.decomposition import PCA\n"
        "figure, labels = Figure(), KMeans(6, random_state=0).fit_predict(X)\n"
        "figure.subplots().scatter(*PCA(2).fit_transform(X).T, c=labels, s=4)\nfigure.savefig('out.png')",
    ),
    Feature(
        "predict a file",
        "orders.csv",
        ROW_COUNTS,
        "kentroid.load('orders.json').predict(file).write('out.csv')",
        "predict orders.json {} -o out.csv",
        _IMPORT_KMEANS
        + _READ_TABLE
        + "labels = KMeans(6, init=X[:6], max_iter=1).fit(X[:100]).predict(X)\n"
        + _WRITE_LABELS,
    ),
    Feature(
        "inspect",
        "orders.csv",
        ROW_COUNTS,
        "str(kentroid.inspect(file))",
        "inspect {}",
        "import pandas as pd\ntable = pd.read_csv(file)\n"
        "str(table.describe(include='all')), str(table.corr(numeric_only=True))",
    ),
    Feature(
        "coordinates",
        "places.csv",
        ROW_COUNTS,
        "kentroid.segment(file, 30).write('out.csv')",
        "cluster {} -k 30 -o out.csv",
        _IMPORT_KMEANS + "import pandas as pd\ntable = pd.read_csv(file)\nlat, lon = np.radians(table.to_numpy().T)\n"
        "X = np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]\n"
        "labels = KMeans(30, random_state=0).fit_predict(X)\n" + _WRITE_LABELS,
    ),
    Feature(
        "documents",
        "documents.csv",
        (500, 20_000),
        "kentroid.segment(file, 12, text='text').write('out.csv')",
        "cluster {} -k 12 --text text -o out.csv",
        _IMPORT_KMEANS + "import pandas as pd\nfrom sklearn.decomposition import TruncatedSVD\n"
        "from sklearn.feature_extraction.text import TfidfVectorizer\nfrom sklearn.preprocessing import normalize\n"
        "table = pd.read_csv(file)\nX = TfidfVectorizer(min_df=2, stop_words='english').fit_transform(table.text)\n"
        "labels = KMeans(12, random_state=0).fit_predict(normalize(TruncatedSVD(100).fit_transform(X)))\n"
        + _WRITE_LABELS,
    ),
    Feature(
        "array of images",
        "digits.npy",
        (500, 10_000),
        "kentroid.segment(X, 10)",
        "cluster {} -k 10",
        _IMPORT_KMEANS + "KMeans(10, random_state=0).fit(X.reshape(len(X), -1))",
    ),
    Feature(
        "palette",
        "photo.jpg",
        (50_000, 1_000_000),
        "kentroid.palette(file, 12).write('out.png')",
        "palette {} -k 12 -o out.png",
        _IMPORT_KMEANS + "from PIL import Image\npixels = np.asarray(Image.open(file))\n"
        "model = KMeans(12, random_state=0).fit(pixels.reshape(-1, 3).astype('f4'))\n"
        "image = Image.fromarray(model.labels_.astype('u1').reshape(pixels.shape[:2]))\n"
        "image.putpalette(model.cluster_centers_.astype('u1').tobytes())\nimage.save('out.png')",
    ),
]


def write_input(kind: str, row_count: int, path: Path) -> None:
    import numpy as np
    import polars as pl
    import scipy.sparse
    from generators import make_groups, make_topics
    from PIL import Image
    from sklearn.datasets import load_digits, load_sample_image

    rng = np.random.default_rng(11)
    if kind == "vectors":
        np.save(path, make_groups(row_count, 24, 26, "f4", 11))
    elif kind == "terms":
        scipy.sparse.save_npz(path, make_topics(row_count, 20_000, 12, "f8", 11), compressed=False)
    elif kind == "orders":
        x = make_groups(row_count, 12, 12, "f8", 11)
        columns = {f"amount{index}": np.exp(3 + x[:, index] / 2).round(2) for index in range(4)}
        columns |= {
            f"score{index}": np.where(rng.random(row_count) < 0.02, np.nan, x[:, index].round(3))
            for index in range(4, 11)
        }
        shop = pl.Series(["web", "app", "store"]).gather(np.digitize(x[:, 11], [-0.5, 0.5]))
        pl.DataFrame({"order": np.arange(row_count), **columns, "shop": shop}, nan_to_null=True).write_csv(path)
    elif kind == "places":
        cities = np.c_[rng.uniform(-50, 65, 200), rng.uniform(-175, 175, 200)]
        coordinates = cities[rng.zipf(1.3, row_count) % 200] + rng.normal(0, 0.4, (row_count, 2))
        pl.DataFrame(coordinates.round(5), ["lat", "lon"]).write_csv(path)
    elif kind == "documents":
        syllables = [first + second for first in "bdfgklmnprtvz" for second in "aiou"]
        words = np.array(["".join(rng.choice(syllables, 4)) for _ in range(20_000)])
        terms = make_topics(row_count, 20_000, 12, "f8", 11)
        texts = [" ".join(document_words) for document_words in np.split(words[terms.indices], terms.indptr[1:-1])]
        pl.DataFrame({"text": texts}).write_csv(path)
    elif kind == "digits":
        digits = load_digits().images.repeat(2, axis=1).repeat(2, axis=2)[rng.integers(1797, size=row_count)]
        np.save(path, (12 * digits + rng.integers(40, size=digits.shape)).astype(np.uint8))
    else:
        height = int((row_count / 1.5) ** 0.5)
        photo = np.asarray(Image.fromarray(load_sample_image("china.jpg")).resize((row_count // height, height)))
        Image.fromarray((photo + rng.normal(0, 3, photo.shape)).clip(0, 255).astype(np.uint8)).save(path, quality=92)
