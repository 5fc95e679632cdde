shardplan_layer(planner
  SOURCES candidates.cc catalog.cc cost_graph.cc enumerate.cc factorings.cc flow.cc pins.cc planner.cc
          propagate.cc search.cc shortlist.cc
  USES program solver
  PRIVATE Threads::Threads)
