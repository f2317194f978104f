from hf_diversity.integrations import ssdm_metrics


class AccMem(ssdm_metrics.AccMem):
    pass
