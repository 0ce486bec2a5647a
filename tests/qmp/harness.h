/* What the QMP tests share. Each runs on any number of nodes. */
#include <qmp.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) \
    do { if (!(condition)) QMP_error("%s:%d: %s", __FILE__, __LINE__, #condition), QMP_abort(1); } while (0)
#define SUCCEEDS(call) REQUIRE((call) == QMP_SUCCESS)

static int node, nodes;

static void begin(int *argc, char ***argv, QMP_thread_level_t level) {
    QMP_thread_level_t provided;
    REQUIRE(!QMP_is_initialized());
    SUCCEEDS(QMP_init_msg_passing(argc, argv, level, &provided));
    REQUIRE(QMP_is_initialized() && provided == level);
    node = QMP_get_node_number(), nodes = QMP_get_number_of_nodes();
}
