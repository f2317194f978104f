from hf_diversity.hub import ssdm_metrics


class AccMem(ssdm_metrics.AccMem):
    pass
