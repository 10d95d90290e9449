"""Problems: their data, certificates and optimality conditions."""
