shardplan_test(cluster SOURCES cluster_test.cc measured_test.cc LIBRARIES shardplan::cluster)
