/*
 * A track's uuid is a hash of its place in the tree. So parts that are written apart never clash,
 * and an encoder that continues a file finds the tracks of the one before it.
 */
#include <stdio.h>

#include "base/hash.h"
#include "formats/perfetto/draw.h"

uint64_t tracks_child_uuid(uint64_t parent, uint64_t key)
{
    /* Perfetto reserves 0. */
    return hash_mix(hash_mix(parent) + hash_mix(key)) >> 8 | 1;
}

uint64_t tracks_thread_uuid(const struct drawing *drawing)
{
    return tracks_child_uuid(drawing->process->track, TRACK_KEY(TRACK_THREAD, drawing->event->tid));
}

static void tracks_add(struct drawing *drawing, Trace__TrackDescriptor *track)
{
    Trace__StatePacket packet = {MESSAGE(state_packet), .track_descriptor = track};
    packets_add_state(drawing->packets, &packet);
}

void tracks_describe(struct drawing *drawing, uint64_t uuid, uint64_t parent, const char *name,
                     Trace__CounterDescriptor *counter)
{
    Trace__TrackDescriptor track = {MESSAGE(track_descriptor), .uuid = uuid, .name = (char *)name,
                                    UNLESS_ZERO(parent_uuid, parent), .counter = counter};
    tracks_add(drawing, &track);
}

uint64_t tracks_child(struct drawing *drawing, uint64_t parent, uint64_t key, const char *name)
{
    uint64_t uuid = tracks_child_uuid(parent ? parent : drawing->process->track, key);
    if (packets_is_new(drawing->packets, INTERNED_TRACK, uuid))
        tracks_describe(drawing, uuid, parent, name, NULL);
    return uuid;
}

uint64_t tracks_process(struct drawing *drawing)
{
    const struct known_process *known = drawing->process;
    if (known->wrapper)
        return 0;
    bool is_new = packets_is_new(drawing->packets, INTERNED_TRACK, known->track);
    if (!is_new && drawing->event->kind != EVENT_PROCESS)
        return known->track;

    char rank[32], pid[32], *labels[3];
    Trace__ProcessDescriptor process = {MESSAGE(process_descriptor), .pid = known->pid,
                                        .process_labels = labels};
    if (known->description) {
        const struct event_process *info = &known->description->process_info;
        process.process_name = (char *)known->description->name;
        process.cmdline = (char *)info->command;
        snprintf(rank, sizeof rank, "rank %d", info->rank);
        snprintf(pid, sizeof pid, "real pid %d", info->pid);
        if (info->pid > 0 && info->pid != known->pid)
            labels[process.n_process_labels++] = pid;
        if (info->rank >= 0)
            labels[process.n_process_labels++] = rank;
        if (info->rank >= 0 && info->host)
            labels[process.n_process_labels++] = (char *)info->host;
    }
    Trace__TrackDescriptor track = {MESSAGE(track_descriptor), .uuid = known->track,
                                    .process = &process};
    tracks_add(drawing, &track);
    return known->track;
}

uint64_t tracks_thread(struct drawing *drawing)
{
    const struct event *event = drawing->event;
    uint64_t parent = tracks_process(drawing);
    /* To Perfetto, thread 0 is the kernel's idle task. */
    if (!event->tid || !parent)
        return tracks_child(drawing, parent, TRACK_KEY(TRACK_THREAD, event->tid), "Unknown thread");

    uint64_t uuid = tracks_thread_uuid(drawing);
    bool naming = event->kind == EVENT_THREAD;
    if (packets_is_new(drawing->packets, INTERNED_TRACK, uuid) || naming) {
        Trace__ThreadDescriptor thread = {MESSAGE(thread_descriptor), .pid = drawing->process->pid,
                                          .tid = event->tid,
                                          .thread_name = naming ? (char *)event->name : NULL};
        Trace__TrackDescriptor track = {MESSAGE(track_descriptor), .uuid = uuid, .thread = &thread};
        tracks_add(drawing, &track);
    }
    return uuid;
}
