/* TorchScript's dicts. One is a list of keys and values by turns, in the order of insertion. A key is pinned. */
#include "base/text.h"
#include "ops/op.h"

/* The position of the key, or NONE. */
static int find(const Call *call, const Values *dict, const Value *key)
{
    if (key->list || key->kind == VALUE_OPAQUE || (key->kind == VALUE_SCALAR && is_complex(key->dtype)))
        refuse(call, "a key cannot be %s", value_type_name(call->job, key));
    for (int i = 0; i < dict->count; i += 2)
        if (values_are_same(&dict->items[i], key))
            return i;
    return NONE;
}

static void set(const Call *call, Values *dict, Value key, Value value)
{
    int at = find(call, dict, &key);
    if (at == NONE) {
        PUSH(call->job, *dict, key);
        PUSH(call->job, *dict, value);
    } else {
        dict->items[at + 1] = value;
    }
}

static void set_all(const Call *call, Values *dict, const Value *items, int count)
{
    if (count % 2)
        refuse(call, "a dict needs a value for each key");
    for (int i = 0; i < count; i += 2)
        set(call, dict, items[i], items[i + 1]);
}

Value dict_value(const Call *call, int count, const Value *items)
{
    Value dict = sequence_value(call->job, VALUE_DICT, 0, NULL);
    set_all(call, dict.list, items, count);
    return dict;
}

static Value bind_from_pairs(const Call *call)
{
    Value dict = dict_value(call, 0, NULL);
    const Values *pairs = call->arguments[0].list;
    for (int i = 0; pairs && i < pairs->count; i++) {
        if (!pairs->items[i].list || pairs->items[i].list->count != 2)
            refuse(call, "expected pairs of a key and a value");
        set_all(call, dict.list, pairs->items[i].list->items, 2);
    }
    return dict;
}

static Value bind_copy(const Call *call)
{
    return dict_value(call, call->arguments[0].list->count, call->arguments[0].list->items);
}

static Value bind_length(const Call *call)
{
    return integer_value(call->graph, call->arguments[0].list->count / 2);
}

static Value bind_contains(const Call *call)
{
    return boolean_value(call->graph, find(call, call->arguments[0].list, &call->arguments[1]) != NONE);
}

enum { GET, TAKE_OUT, PUT_IN };

/* Operand 2, where the form has one, is the value for a key that is absent. */
static Value bind_look_up(const Call *call)
{
    Values *dict = call->arguments[0].list;
    const Value *key = &call->arguments[1];
    int at = find(call, dict, key);
    if (at == NONE && call->count == 2)
        refuse(call, "the dict has no key %s",
               key->string ? format(call->job, "'%.80s'", key->string)
                           : format(call->job, "of this %s", value_type_name(call->job, key)));
    Value value = at == NONE ? call->arguments[2] : dict->items[at + 1];
    if (at == NONE && call->op->detail == PUT_IN)
        set(call, dict, *key, value);
    if (at != NONE && call->op->detail == TAKE_OUT)
        for (dict->count -= 2; at < dict->count; at++)
            dict->items[at] = dict->items[at + 2];
    return value;
}

static Value bind_set(const Call *call)
{
    set(call, call->arguments[0].list, call->arguments[1], call->arguments[2]);
    return none_value();
}

static Value bind_update(const Call *call)
{
    set_all(call, call->arguments[0].list, call->arguments[1].list->items, call->arguments[1].list->count);
    return none_value();
}

static Value bind_clear(const Call *call)
{
    call->arguments[0].list->count = 0;
    return none_value();
}

enum { KEYS, VALUES, PAIRS };

static Value bind_listing(const Call *call)
{
    const Values *dict = call->arguments[0].list;
    Value list = sequence_value(call->job, VALUE_LIST, 0, NULL);
    for (int i = 0; i < dict->count; i += 2)
        PUSH(call->job, *list.list,
             call->op->detail == PAIRS ? sequence_value(call->job, VALUE_TUPLE, 2, &dict->items[i])
                                       : dict->items[i + call->op->detail]);
    return list;
}

static const Op OPS[] = {
    {"dict", "list? pairs=None", 0, bind_from_pairs},
    {"copy dict", "dict a", 0, bind_copy},
    {"len", "dict a", 0, bind_length},
    {"__contains__", "dict a, any key", 0, bind_contains},
    {"__getitem__", "dict a, any key", 0, bind_look_up, .detail = GET},
    {"get", "dict a, any key, any default=None", 0, bind_look_up, .detail = GET},
    {"pop Delete", "dict a, any key", 0, bind_look_up, .detail = TAKE_OUT},
    {"pop", "dict a, any key, any default", 0, bind_look_up, .detail = TAKE_OUT},
    {"setdefault", "dict a, any key, any default", 0, bind_look_up, .detail = PUT_IN},
    {"_set_item", "dict a, any key, any value", 0, bind_set},
    {"update", "dict a, dict b", 0, bind_update},
    {"clear", "dict a", 0, bind_clear},
    {"keys", "dict a", 0, bind_listing, .detail = KEYS},
    {"values", "dict a", 0, bind_listing, .detail = VALUES},
    {"items", "dict a", 0, bind_listing, .detail = PAIRS},
};
FAMILY(DICT_OPS, "Dicts", OPS);
