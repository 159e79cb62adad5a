"""The linear learner: solvers, penalties, standard errors and the mean-map family."""
