shardplan_layer(redistribute CORE
  SOURCES axes.cc chain.cc cost.cc detour.cc grid.cc grid_measure.cc overlap.cc pricer.cc
          rank_step.cc redistribute.cc route.cc router.cc senders.cc step.cc
  USES layout cluster)
