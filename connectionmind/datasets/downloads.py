"""Public data sets by name, kept in the user's cache."""

import os
import zipfile
from pathlib import Path

import pooch

from connectionmind.errors import DataError
from connectionmind.support.progress import log

HETREC_URL = "https://files.grouplens.org/datasets/hetrec2011"
FOURSQUARE_URL = "https://sites.google.com/site/yangdingqi/home/foursquare-dataset"
PUBLIC_DATASETS = ("delicious", "lastfm", "foursquare")


def fetch(name: str) -> Path:
    """The data set's zip archive, downloaded on first use."""
    if name == "foursquare":
        raise DataError(
            "Foursquare is downloaded by hand: get dataset_WWW2019 or dataset_TSMC2014 "
            f"from {FOURSQUARE_URL} and give its folder or zip in place of the name"
        )
    file = f"hetrec2011-{name}-2k.zip"
    cache = Path(os.environ.get("CONNECTIONMIND_CACHE") or pooch.os_cache("connectionmind"))
    if not (cache / file).exists():
        server = os.environ.get("CONNECTIONMIND_HETREC_URL", HETREC_URL)
        url = f"{server}/{file}"
        log.info("Downloading %s (HetRec 2011, for non-commercial use)", url)
        try:
            pooch.retrieve(
                url, known_hash=None, fname=file, path=cache, downloader=_download_whole_zip
            )
        except (OSError, zipfile.BadZipFile) as error:
            raise DataError(f"{url}: the download failed: {error}") from error
    return cache / file


def _download_whole_zip(url: str, partial: str, fetcher: object) -> None:
    """The publisher gives no checksum, so the archive's own are checked before it is cached."""
    pooch.HTTPDownloader()(url, partial, fetcher)
    with zipfile.ZipFile(partial) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"{damaged} is damaged")
