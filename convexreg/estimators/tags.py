"""What scikit-learn is told about an estimator, which depends on its loss."""

from __future__ import annotations

from typing import Any

from sklearn.utils import ClassifierTags, Tags

from convexreg.losses import NAMED, Logistic, Loss, Squared, Tweedie


def with_loss(tags: Tags, loss: Any) -> Tags:
    """A bad `loss` is left for `fit` to report."""
    loss = NAMED.get(loss) if isinstance(loss, str) else loss
    tags.input_tags.sparse = True
    if isinstance(loss, Loss) and loss.classifies:
        tags.estimator_type, tags.regressor_tags = "classifier", None
        tags.classifier_tags = ClassifierTags(multi_class=not isinstance(loss, Logistic))
    tags.target_tags.multi_output = isinstance(loss, Squared)
    tags.target_tags.positive_only = isinstance(loss, Tweedie)
    return tags
