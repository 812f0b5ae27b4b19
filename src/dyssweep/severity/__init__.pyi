from .evaluation.runner import Evaluation as Evaluation
from .evaluation.runner import evaluate as evaluate
from .model import Card as Card
from .prediction import predict as predict
from .training import train as train
