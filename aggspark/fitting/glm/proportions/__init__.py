"""Classifiers from label proportions and from rados: the Mean Map family, InvCal and RadoBoost.

The sources are Patrini, Nock, Rivera and Caetano, "(Almost) No Label No Cry"; Quadrianto, Smola, Caetano and Le,
"Estimating Labels from Label Proportions"; Rueping, "SVM Classifier Estimation from Group Probabilities"; and Nock,
Patrini and Friedman, "Rademacher Observations, Private Data, and Boosting".
"""
