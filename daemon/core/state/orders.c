#include "daemon/core/state/orders.h"

#include <stdlib.h>

#include "daemon/core/base.h"
#include "proto/bounds.h"
#include "proto/view.h"

bool order_is_pending(const Rg__Order *order, const Rg__View *view)
{
    for (size_t i = 0; i < order->n_splits && view->n_splits < SPLITS_MAX; i++)
        if (!view_split(view, order->splits[i]->name))
            return true;
    const Rg__Split *split = view_split(view, order->split);
    if (*order->split && !split)
        return false;
    for (size_t rank = 0; rank < view->n_members && order->n_ids > 0; rank++) {
        uint32_t id = view->members[rank]->id;
        if (ids_contain(order->ids, order->n_ids, id) &&
            !(split && ids_contain(split->removed, split->n_removed, id)))
            return true;
    }
    return false;
}

void orders_add(struct orders *orders, const Rg__Order *order, const Rg__View *view)
{
    orders->list = reallocate(orders->list, orders->count + 1, sizeof(Rg__Order *));
    orders->is_pending = reallocate(orders->is_pending, orders->count + 1, sizeof(bool));
    orders->is_pending[orders->count] = order_is_pending(order, view);
    orders->list[orders->count++] = message_clone(&order->base);
}

void orders_prune(struct orders *orders, const Rg__View *view)
{
    size_t kept = 0;
    for (size_t i = 0; i < orders->count; i++) {
        Rg__Order *order = orders->list[i];
        orders->is_pending[kept] = order_is_pending(order, view);
        if (order->epoch + ORDER_EPOCHS_KEPT >= view->epoch || orders->is_pending[kept])
            orders->list[kept++] = order;
        else
            message_free(order);
    }
    orders->count = kept;
}

void orders_free(struct orders *orders)
{
    while (orders->count > 0)
        message_free(orders->list[--orders->count]);
    free(orders->list);
    free(orders->is_pending);
    *orders = (struct orders){0};
}
