#include "daemon/io/client/account.h"

#include <stdlib.h>

#include "daemon/core/base.h"

struct account *account_enter(struct accounts *accounts, uint32_t uid)
{
    struct account *account;
    LIST_FOREACH (account, accounts, link)
        if (account->uid == uid)
            break;
    if (!account) {
        account = allocate(1, sizeof *account);
        account->uid = uid;
        LIST_INSERT_HEAD(accounts, account, link);
    }
    account->connections++;
    return account;
}

void account_leave(struct account *account)
{
    if (--account->connections > 0)
        return;
    LIST_REMOVE(account, link);
    free(account);
}
