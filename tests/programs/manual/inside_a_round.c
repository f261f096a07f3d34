#include "host.h"

#include "block.inc"

int main(void)
{
    regroup_group *group = join_over_tcp();
    int result;
    do
        result = work(begin(group));
    while (regroup_commit(group, 0) != REGROUP_OK);
    printf("%d\n", result);
    regroup_leave(group);
}
