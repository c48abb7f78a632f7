kiln_test(plan kiln_plan)
