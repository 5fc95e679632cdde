shardplan_layer(solver
  SOURCES doubts.cc exact.cc forest.cc improver.cc price_ascent.cc incumbent.cc iopddl.cc json_cursor.cc mapping.cc min_plus.cc model.cc prices.cc prover.cc
          reduce.cc relaxation.cc search.cc solver.cc table.cc translate.cc
  PRIVATE hwy::hwy Threads::Threads ZLIB::ZLIB)
shardplan_highway_sources(min_plus.cc)
