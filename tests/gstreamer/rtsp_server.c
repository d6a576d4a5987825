// An RTSP camera on loopback, for the tests and the benchmark.
//
//     rtsp_server PORT 'videotestsrc is-live=true ! x264enc ! rtph264pay name=pay0' [USER PASSWORD]
//
// It serves /camera, and prints its port once it listens. Port 0 takes a free one.
#include <gst/rtsp-server/rtsp-server.h>
#include <stdio.h>

static void require_login(GstRTSPServer *server, GstRTSPMediaFactory *factory, char **login) {
    GstRTSPAuth *auth = gst_rtsp_auth_new();
    GstRTSPToken *token =
        gst_rtsp_token_new(GST_RTSP_TOKEN_MEDIA_FACTORY_ROLE, G_TYPE_STRING, "viewer", NULL);
    gst_rtsp_auth_add_basic(auth, gst_rtsp_auth_make_basic(login[0], login[1]), token);
    gst_rtsp_server_set_auth(server, auth);
    gst_rtsp_media_factory_add_role(factory, "viewer", GST_RTSP_PERM_MEDIA_FACTORY_ACCESS,
                                    G_TYPE_BOOLEAN, TRUE, GST_RTSP_PERM_MEDIA_FACTORY_CONSTRUCT,
                                    G_TYPE_BOOLEAN, TRUE, NULL);
}

int main(int argc, char **argv) {
    if (argc != 3 && argc != 5) {
        fputs("usage: rtsp_server PORT PIPELINE [USER PASSWORD]\n", stderr);
        return 2;
    }
    gst_init(NULL, NULL);
    GstRTSPServer *server = gst_rtsp_server_new();
    gst_rtsp_server_set_address(server, "127.0.0.1");
    gst_rtsp_server_set_service(server, argv[1]);

    GstRTSPMediaFactory *factory = gst_rtsp_media_factory_new();
    gst_rtsp_media_factory_set_launch(factory, g_strdup_printf("( %s )", argv[2]));
    if (argc == 5) require_login(server, factory, argv + 3);
    gst_rtsp_mount_points_add_factory(gst_rtsp_server_get_mount_points(server), "/camera", factory);

    if (!gst_rtsp_server_attach(server, NULL)) {
        fputs("the port is taken\n", stderr);
        return 1;
    }
    printf("port %d\n", gst_rtsp_server_get_bound_port(server));
    fflush(stdout);
    g_main_loop_run(g_main_loop_new(NULL, FALSE));
}
