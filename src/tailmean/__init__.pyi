from ._api.adapt import adapt as adapt
from ._api.calibrate import calibrate as calibrate
from ._api.classifier import Classifier as Classifier
from ._api.data import cache as cache
from ._api.data import check as check
from ._api.data import download as download
from ._api.demo import demo as demo
from ._api.evaluate import evaluate as evaluate
from ._api.explain import explain as explain
from ._api.export import export as export
from ._api.label import label as label
from ._api.models import load as load
from ._api.predict import predict as predict
from ._api.reports import report as report
from ._api.run import Run as Run
from ._api.search import search as search
from ._api.serve import serve as serve
from ._api.shrink import collapse as collapse
from ._api.train import benchmark as benchmark
from ._api.train import train as train
from ._core.errors import InputError as InputError
from ._core.errors import TailmeanError as TailmeanError
from ._dataset.pictures.images import read_image as read_image
from ._model.model import Model as Model
from ._training.average import MovingAverage as MovingAverage
from ._training.objective import Objective as Objective

__version__: str
