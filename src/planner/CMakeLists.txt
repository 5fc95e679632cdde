shardplan_layer(planner
  SOURCES candidates.cc catalog.cc choose.cc cost_graph.cc enumerate.cc explain.cc factorings.cc fitting.cc flow.cc
          folding.cc lower.cc misfit.cc outcome.cc pins.cc planner.cc propagate.cc recipes.cc search.cc
          shortlist.cc variants.cc
  USES program solver target
  PRIVATE Threads::Threads)
