"""The learner of boosted trees: XGBoost grows them, on the bag loss."""
