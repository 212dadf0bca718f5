"""The input kinds, by the name that model files and JSON output use."""

from kentroid.segmentation.inputs.base import FeatureSpace
from kentroid.segmentation.inputs.cosine import CosineSpace
from kentroid.segmentation.inputs.documents import DocumentSpace
from kentroid.segmentation.inputs.geographic import GeographicSpace
from kentroid.segmentation.inputs.images import ImageSpace
from kentroid.segmentation.inputs.tabular import TabularSpace
from kentroid.segmentation.inputs.vectors import UnitVectorSpace, VectorSpace

INPUT_KINDS: dict[str, type[FeatureSpace]] = {
    TabularSpace.kind: TabularSpace,
    CosineSpace.kind: CosineSpace,
    VectorSpace.kind: VectorSpace,
    UnitVectorSpace.kind: UnitVectorSpace,
    GeographicSpace.kind: GeographicSpace,
    ImageSpace.kind: ImageSpace,
    DocumentSpace.kind: DocumentSpace,
}
