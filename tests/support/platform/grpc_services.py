"""Workspaces, extractors, their images, and channels."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from nominal.protos.channelmetadata.v1 import channel_metadata_pb2 as channels
from nominal.protos.channelmetadata.v1 import channel_metadata_pb2_grpc
from nominal.protos.ingest.v2 import containerized_extractor_pb2 as extractors
from nominal.protos.ingest.v2 import containerized_extractor_pb2_grpc
from nominal.protos.registry.v2 import registry_pb2 as registry
from nominal.protos.registry.v2 import registry_pb2_grpc
from nominal.protos.workspaces.v1 import workspaces_pb2 as workspaces
from nominal.protos.workspaces.v1 import workspaces_pb2_grpc

from tests.support.platform.tenant import TOKEN, WORKSPACE


class _Services(
    workspaces_pb2_grpc.WorkspaceServiceServicer,
    containerized_extractor_pb2_grpc.ContainerizedExtractorServiceServicer,
    registry_pb2_grpc.RegistryServiceServicer,
    channel_metadata_pb2_grpc.ChannelMetadataServiceServicer,
):
    def __init__(self, tenant):
        self.tenant = tenant

    def GetDefaultWorkspace(self, request, context):
        return workspaces.GetDefaultWorkspaceResponse(workspace={"rid": WORKSPACE})

    def GetWorkspace(self, request, context):
        if request.workspace_rid != WORKSPACE:
            context.abort(grpc.StatusCode.NOT_FOUND, "no such workspace")
        return workspaces.GetWorkspaceResponse(workspace={"rid": WORKSPACE})

    def CreateContainerizedExtractor(self, request, context):
        rid = f"ri.ingest.test.extractor.{len(self.tenant.extractors)}"
        self.tenant.extractors[rid] = extractors.ContainerizedExtractor(
            rid=rid, workspace_rid=request.workspace_rid, name=request.name, description=request.description
        )
        return extractors.CreateContainerizedExtractorResponse(extractor=self.tenant.extractors[rid])

    def GetContainerizedExtractor(self, request, context):
        return extractors.GetContainerizedExtractorResponse(extractor=self.tenant.extractors[request.rid])

    def SearchContainerizedExtractors(self, request, context):
        return extractors.SearchContainerizedExtractorsResponse(extractors=self.tenant.extractors.values())

    def UpdateContainerizedExtractor(self, request, context):
        extractor = self.tenant.extractors[request.rid]
        extractor.active_container_image.CopyFrom(self.tenant.images[request.active_container_image_rid])
        return extractors.UpdateContainerizedExtractorResponse(extractor=extractor)

    def CreateImage(self, request, context):
        images = self.tenant.images
        if any((image.extractor_rid, image.tag) == (request.extractor_rid, request.tag) for image in images.values()):
            context.abort(grpc.StatusCode.ALREADY_EXISTS, "tags are immutable")
        rid = f"ri.registry.test.image.{len(images)}"
        kept = registry.ContainerImage.DESCRIPTOR.fields_by_name
        contract = {field.name: value for field, value in request.ListFields() if field.name in kept}
        self.tenant.load_image(rid, request.object_path)
        images[rid] = registry.ContainerImage(rid=rid, status="CONTAINER_IMAGE_STATUS_READY", **contract)
        return registry.CreateImageResponse(image=images[rid])

    def GetImage(self, request, context):
        return registry.GetImageResponse(image=self.tenant.images[request.rid])

    def DeleteImage(self, request, context):
        del self.tenant.images[request.rid]
        return registry.DeleteImageResponse()

    def SearchImages(self, request, context):
        found = [image for image in self.tenant.images.values() if _matches(image, request.filter)]
        return registry.SearchImagesResponse(images=found)

    def BatchGetChannelMetadata(self, request, context):
        found = [
            channels.ChannelMetadata(channel_identifier=wanted, unit=self.tenant.units.get(wanted.channel_name))
            for wanted in request.channel_identifiers
            if wanted.channel_name in self.tenant.channels()
        ]
        return channels.BatchGetChannelMetadataResponse(channel_metadata=found)

    def BatchUpdateChannelMetadata(self, request, context):
        for update in request.requests:
            self.tenant.units[update.channel_metadata.channel_identifier.channel_name] = update.channel_metadata.unit
        return channels.BatchUpdateChannelMetadataResponse()


def _matches(image, query):
    if query.HasField("and"):
        return all(_matches(image, clause) for clause in getattr(query, "and").clauses)
    return image.tag == query.tag.tag if query.HasField("tag") else image.extractor_rid == query.extractor.extractor_rid


class _RequireToken(grpc.ServerInterceptor):
    def intercept_service(self, continuation, details):
        if dict(details.invocation_metadata).get("authorization") == f"Bearer {TOKEN}":
            return continuation(details)
        # It repeats the token, as a careless server might, so that tests see it masked.
        refusal = f"bad token {dict(details.invocation_metadata).get('authorization')}"
        return grpc.unary_unary_rpc_method_handler(lambda _, call: call.abort(grpc.StatusCode.UNAUTHENTICATED, refusal))


@contextmanager
def grpc_server(tenant):
    """Yields its port."""
    server, services = grpc.server(ThreadPoolExecutor(4), interceptors=[_RequireToken()]), _Services(tenant)
    workspaces_pb2_grpc.add_WorkspaceServiceServicer_to_server(services, server)
    containerized_extractor_pb2_grpc.add_ContainerizedExtractorServiceServicer_to_server(services, server)
    registry_pb2_grpc.add_RegistryServiceServicer_to_server(services, server)
    channel_metadata_pb2_grpc.add_ChannelMetadataServiceServicer_to_server(services, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        yield port
    finally:
        server.stop(0).wait()
